"""SSD, RetinaNet and Faster R-CNN: the heads and losses of torchvision on a timm ResNet."""
