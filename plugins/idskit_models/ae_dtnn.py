"""AE-DTNN: an autoencoder, two dense layers and a Transformer encoder."""

from typing import Literal

from pydantic import PositiveInt

from idskit.sdk.networks import PretrainedNetwork, Tensor
from idskit_models.blocks import (
    LayerWidths,
    TransformerEncoderMixin,
    apply_dense_layers,
    apply_mirrored_decoder,
)


class AeDtnn(TransformerEncoderMixin, PretrainedNetwork):
    """Classifies the autoencoder's reconstruction. `parts` selects one of the paper's ablations."""

    code_size: PositiveInt = 64
    widths: LayerWidths = (256, 128)
    parts: Literal["ae", "ae+dense", "ae+dense+transformer"] = "ae+dense+transformer"
    pretrain_epochs: PositiveInt = 10
    pretrain_batch_size: PositiveInt = 64

    def autoencoder(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the reconstruction of `x` twice: it is also the classifier's input."""
        reconstruction = apply_mirrored_decoder(
            apply_dense_layers(x, [self.code_size]), (), x.shape[-1]
        )
        return reconstruction, reconstruction

    def hidden(self, x: Tensor) -> Tensor:
        """Return `x` after the dense layers and the Transformer encoder, if `parts` has them."""
        if "dense" in self.parts:
            x = apply_dense_layers(x, self.widths)
        return self.apply_encoder(x) if "transformer" in self.parts else x
