"""What the schedules that follow indices share, on all devices: unpooling and its gradient."""
