"""From the windows that hold a cell to that cell: col2im, gradients and unpooling."""
