"""What a study is made of: images, frames, labels, curves and blood."""
