"""Descriptions of tensors and windows. No LLVM and no devices here."""
