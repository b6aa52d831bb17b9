"""This package keeps compact copies of API objects current, by listing and watching them."""
