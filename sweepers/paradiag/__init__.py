"""ParaDiag: the collocation problems of many steps, solved at once by a transform across them."""
