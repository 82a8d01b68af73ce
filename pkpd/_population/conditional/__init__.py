"""The objectives that expand each subject's likelihood about one point: FO, FOCE, FOCE-I and Laplace."""
