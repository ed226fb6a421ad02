"""What a training script needs round its options: arguments, set-up, seeds and the optimizer."""
