"""DAE-BiLSTM, and the plain BiLSTM that is a baseline in its paper."""

from pydantic import PositiveInt

from idskit.sdk.networks import Network, PretrainedNetwork, Tensor, keras
from idskit_models.blocks import (
    LayerWidths,
    apply_dense_layers,
    apply_mirrored_decoder,
    reshape_to_sequence,
)


class BiLstm(Network):
    """A bidirectional LSTM that reads one flow's features as a sequence."""

    units: PositiveInt = 32  # in each direction
    steps: PositiveInt = 25  # a row with more columns is read several columns per step

    def hidden(self, x: Tensor) -> Tensor:
        """Return the concatenated final states of both directions."""
        from idskit_models.layers import FusedLstm

        sequence = reshape_to_sequence(x, self.steps)
        final_states = [
            FusedLstm(self.units, go_backwards)(sequence) for go_backwards in (False, True)
        ]
        return keras.layers.Concatenate()(final_states)


class DaeBiLstm(BiLstm, PretrainedNetwork):
    """A bidirectional LSTM over the code of a deep autoencoder."""

    encoder_widths: LayerWidths = (64, 50, 34)
    code_size: PositiveInt = 25
    pretrain_batch_size: PositiveInt = 320

    def autoencoder(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the code and the reconstruction of `x`."""
        code = keras.layers.Dense(self.code_size)(apply_dense_layers(x, self.encoder_widths))
        return code, apply_mirrored_decoder(code, self.encoder_widths, x.shape[-1])
