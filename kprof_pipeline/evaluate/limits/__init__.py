"""What a roofline is drawn from: the work in a call, and the best that the device can do."""
