"""DAMSM's two encoders. `gan.models.damsm` trains them."""
