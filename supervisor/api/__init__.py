"""What the control and agent flows answer. These modules only translate; services do the work."""
