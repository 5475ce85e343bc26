"""From runs at θ to a feature map. Nothing here sees the data."""
