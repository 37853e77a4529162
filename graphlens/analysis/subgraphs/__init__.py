"""What each tensor and each input of a loop means, and what to call it."""
