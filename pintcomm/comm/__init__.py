"""Communication of host and GPU arrays between ranks. Importing this loads no MPI."""
