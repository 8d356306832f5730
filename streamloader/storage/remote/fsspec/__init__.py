"""Every other scheme, such as gs:// and az://, through fsspec."""
