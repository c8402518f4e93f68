"""Layers that are those of `torch.nn`, but for their kernels."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from poolwright.torch import functional


class MaxPool1d(nn.MaxPool1d):
    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return functional.max_pool1d(input, *window, self.return_indices)


class MaxPool2d(nn.MaxPool2d):
    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return functional.max_pool2d(input, *window, self.return_indices)


class MaxPool3d(nn.MaxPool3d):
    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return functional.max_pool3d(input, *window, self.return_indices)


class Dilated(nn.Module):
    """Adds `dilation=` to an average. Layers that were converted have the default."""

    dilation: functional.Sizes = 1

    def __init__(self, *args: Any, dilation: functional.Sizes = 1, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.dilation = dilation


class AvgPool1d(Dilated, nn.AvgPool1d):
    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        counting = self.count_include_pad, None
        return functional.avg_pool1d(input, *window, *counting, dilation=self.dilation)


class AvgPool2d(Dilated, nn.AvgPool2d):
    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        counting = self.count_include_pad, self.divisor_override
        return functional.avg_pool2d(input, *window, *counting, dilation=self.dilation)


class AvgPool3d(Dilated, nn.AvgPool3d):
    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        counting = self.count_include_pad, self.divisor_override
        return functional.avg_pool3d(input, *window, *counting, dilation=self.dilation)


class LPPool1d(nn.LPPool1d):
    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.ceil_mode
        return functional.lp_pool1d(input, self.norm_type, *window)


class LPPool2d(nn.LPPool2d):
    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.ceil_mode
        return functional.lp_pool2d(input, self.norm_type, *window)


class LPPool3d(nn.LPPool3d):
    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.ceil_mode
        return functional.lp_pool3d(input, self.norm_type, *window)


class AdaptiveMaxPool1d(nn.AdaptiveMaxPool1d):
    def forward(self, input: Tensor) -> Any:
        return functional.adaptive_max_pool1d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool2d(nn.AdaptiveMaxPool2d):
    def forward(self, input: Tensor) -> Any:
        return functional.adaptive_max_pool2d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool3d(nn.AdaptiveMaxPool3d):
    def forward(self, input: Tensor) -> Any:
        return functional.adaptive_max_pool3d(input, self.output_size, self.return_indices)


class AdaptiveAvgPool1d(nn.AdaptiveAvgPool1d):
    def forward(self, input: Tensor) -> Tensor:
        return functional.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(nn.AdaptiveAvgPool2d):
    def forward(self, input: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(input, self.output_size)


class AdaptiveAvgPool3d(nn.AdaptiveAvgPool3d):
    def forward(self, input: Tensor) -> Tensor:
        return functional.adaptive_avg_pool3d(input, self.output_size)


class MaxUnpool1d(nn.MaxUnpool1d):
    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return functional.max_unpool1d(input, indices, *window, output_size)


class MaxUnpool2d(nn.MaxUnpool2d):
    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return functional.max_unpool2d(input, indices, *window, output_size)


class MaxUnpool3d(nn.MaxUnpool3d):
    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return functional.max_unpool3d(input, indices, *window, output_size)


class Unfold(nn.Unfold):
    def forward(self, input: Tensor) -> Tensor:
        return functional.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(nn.Fold):
    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.dilation, self.padding, self.stride
        return functional.fold(input, self.output_size, *window)
