seed: 0

examples:
  pictures: 320000

train:
  kernels: [5, 3, 3, 3, 3]      # the side of each convolution's filters
  channels: [16, 32, 64, 64, 32]# their number
  hidden: [192, 128]            # the units of the two dense layers
  steps: 70000
  batch_size: 8                 # windows of 256 pixels, with about 8 symbols each
  learning_rate: 0.0035
  weight_decay: 0.05

evaluate:
  pictures: 3000
