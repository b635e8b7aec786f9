"""An autoencoder of benign flows."""

from pydantic import PositiveInt

from idskit.sdk.networks import NoveltyNetwork, Tensor, keras
from idskit_models.blocks import LayerWidths, apply_dense_layers


class Reconstruction(NoveltyNetwork):
    """A dense autoencoder with a linear code of `code_size` values."""

    encoder_widths: LayerWidths = (128,)
    code_size: PositiveInt = 4
    epochs: PositiveInt = 16

    def hidden(self, x: Tensor) -> Tensor:
        """Return the decoder's last hidden layer."""
        code = keras.layers.Dense(self.code_size)(apply_dense_layers(x, self.encoder_widths))
        return apply_dense_layers(code, reversed(self.encoder_widths))
