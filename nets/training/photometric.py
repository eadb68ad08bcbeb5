"""Changes of colour, sharpness and noise for a batch (B, 3 or 1, H, W) of values in [0, 1]."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from nets.config import AugmentConfig
from nets.hardware import upload

TINY = 1e-6


def distort(images: Tensor, config: AugmentConfig, rng: np.random.Generator) -> Tensor:
    """Each image draws its own strengths from `rng`. Per-pixel noise uses PyTorch's generator.

    Noise is the same in all channels, so grey images stay grey.
    """
    ranges = [config.hue, config.saturation, config.value, config.brightness]
    limits = [config.blur, config.pixel_noise, config.poisson, config.speckle]
    gains = 1 + rng.uniform(-1, 1, (len(images), 4)) * ranges
    draws = np.hstack([gains, rng.random((len(images), 4)) * limits]).T.astype(np.float32)
    hue, saturation, value, brightness, sigma, share, photon, grain = upload(
        np.ascontiguousarray(draws), images.device
    )[..., None, None, None]

    if images.shape[1] == 3 and (config.hue or config.saturation or config.value):
        method = scale_hsv_each if images.is_cpu else scale_hsv
        images = method(images, hue, saturation, value)
    elif config.value:
        images = images.mul_(value).clamp_(max=1)
    if config.brightness:
        images = images.mul_(brightness).clamp_(max=1)
    if config.blur:
        images = blur(images, sigma, radius=min(math.ceil(3 * config.blur), images.shape[-1] - 1))
    if config.poisson:
        photons = photon.clamp(min=1e-3) ** -2
        expected = images.mean(1, keepdim=True) * photons
        images = (images * torch.poisson(expected) / expected.clamp(min=TINY)).clamp_(max=1)
    if config.speckle:
        looks = (grain.clamp(min=1e-3) ** -2).expand_as(images[:, :1])
        speckle = torch.distributions.Gamma(looks, looks, validate_args=False).sample()
        images = (images * speckle).clamp_(max=1)
    if config.pixel_noise:
        chance = torch.rand_like(images[:, :1])
        images = torch.where(chance < share, (chance < share / 2).float(), images)
    return images


def scale_hsv(images: Tensor, hue: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    """Multiply hue, saturation and value by gains shaped (B, 1, 1, 1). Hue wraps; the rest clip."""
    red, green, blue = images.split(1, dim=1)
    high, low = red.maximum(green).maximum(blue), red.minimum(green).minimum(blue)
    chroma = high - low
    # In sixths of a turn, the hue lies this far from red, on the side that green − blue tells.
    distance = (green + blue).sub_(low, alpha=2).add_(high).sub_(red).div_(chroma + TINY)
    sector = (3 - (3 - distance).copysign_(green - blue)).mul_(hue / 6).frac_().mul_(6)
    top = (high * value).clamp_(max=1)
    depth = chroma.div_(high.add_(TINY)).mul_(saturation).clamp_(max=1).mul_(top)
    # How far each channel falls below the top: green and blue peak at 2 and 4, red dips at 3.
    drop = torch.cat([sector - 3, sector - 2, sector - 4], dim=1).abs_().sub_(1).clamp_(0, 1)
    drop[:, 0].neg_().add_(1)
    return torch.addcmul(top, drop, depth, value=-1)


def scale_hsv_each(images: Tensor, hue: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    """`scale_hsv` for a CPU: one fp32 image at a time, in place if they are channels-last."""
    pixels = images.permute(0, 2, 3, 1).contiguous()
    gains = torch.cat([hue, saturation, value], 1).flatten(1).tolist()
    for image, gain in zip(pixels.numpy(), gains, strict=True):
        hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
        cv2.multiply(hsv, (*gain, 0), hsv)  # type: ignore[call-overload]
        cv2.min(hsv, (720, 1, 1, 0), hsv)  # type: ignore[call-overload]
        cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, image)
    return pixels.permute(0, 3, 1, 2)


def blur(images: Tensor, sigma: Tensor, radius: int) -> Tensor:
    """Gaussian blur with one standard deviation per image, shaped (B, 1, 1, 1)."""
    taps = torch.arange(-radius, radius + 1, device=images.device)
    kernel = (-0.5 * (taps / sigma.clamp(min=0.01)).square()).softmax(-1)
    kernel = kernel.repeat_interleave(images.shape[1], dim=0)
    planes = pad(images, (radius,) * 4, mode="reflect").flatten(0, 1)[None]
    planes = conv2d(planes, kernel, groups=len(kernel))
    return conv2d(planes, kernel.transpose(2, 3), groups=len(kernel)).reshape(images.shape)
