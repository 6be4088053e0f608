"""These modules replace five loader scripts that get copied between projects.

None needs a running Ray. Their pixels are those of Pillow's plain `convert`. See docs/migrating.md.
"""
