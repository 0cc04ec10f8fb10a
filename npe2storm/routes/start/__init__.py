"""What the routes that run from the start share: claims, and results that are made of them."""
