"""The learners, which take arrays of images, and the code that saves and loads them."""
