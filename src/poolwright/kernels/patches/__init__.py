"""What the im2col and col2im schedules of all devices share."""
