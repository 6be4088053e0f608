"""The dataset folder: job, plan, receipts, manifest, and the lock that guards them."""
