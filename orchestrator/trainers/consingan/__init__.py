"""The trainer of ConSinGANs, and the labelled images that are drawn from them."""
