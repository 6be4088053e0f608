"""Each kind of input has a decoder, which fetches the input and turns it into rows."""
