"""What is read from and written to disk: tensors, pretrained weights and pictures."""
