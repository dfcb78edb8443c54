"""DAMSM, the image-text matching model of AttnGAN (Xu et al., 2018)."""
