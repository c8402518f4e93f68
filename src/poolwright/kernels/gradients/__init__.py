"""What the schedules for the gradient of pooling share, on all devices."""
