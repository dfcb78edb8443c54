"""MS-GAN (Mao et al., 2019). With both of its switches off it is AttnGAN (Xu et al., 2018)."""
