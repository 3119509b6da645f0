"""Reconstruction alone: only the originals come back."""

from stillheart.gadgets.chain import Chain
from stillheart.gadgets.recon.originals import OriginalsStage
from stillheart.gadgets.settings import Settings

CHAIN = Chain(Settings, lambda header, settings, store: [OriginalsStage()])
