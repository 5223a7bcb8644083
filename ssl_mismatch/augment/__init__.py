"""Views of a batch, made on its device, with choices drawn for each image on the host."""

from ssl_mismatch.augment.views import ViewName, Views, mixing_shares

__all__ = ["ViewName", "Views", "mixing_shares"]
