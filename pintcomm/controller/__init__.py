"""One loop for serial SDC, multi-level SDC, multi-step SDC and PFASST."""
