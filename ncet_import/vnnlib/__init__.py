"""Reading properties in VNN-LIB, the format of the verification competition."""
