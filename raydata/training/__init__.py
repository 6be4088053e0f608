"""This package turns finished datasets into training batches.

Each folder imports only those below it:

    loader/   `Loader` and `EpochSampler`, which decode an epoch's batches
    dataset/  `open_dataset` and `read_dataset`, which choose rows and make samples of them
    augment/  the crop, the flip, the normalisation and the user's transform
    compat/   what released programs rely on, and we would not write again
    epoch/    the order of an epoch, and where a pass through it stands

A *row* is numbered among all that a reader has chosen, and a *place* among those of one epoch,
as in `dataset[place]`. The two differ only in a weighted mixture.
"""
