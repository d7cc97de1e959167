"""Language models behind the kernel's model port."""
