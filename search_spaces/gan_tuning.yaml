# yaml-language-server: $schema=schema.json
# ConSinGAN's two main settings. No detector is trained: each trial is a GAN on each source.
name: gan_tuning
question: Which stages and rate scale give realistic samples that still differ from their source?
metric: sifid
seeds: 3
max_seeds: 10
quick: {max_seeds: 5, trials: 6, synthetic.sources: 2, gan.size: 64, gan.iterations: 60}
settings:
  synthetic.sources: 8
search:
  trials: 24
  finalists: 2
  space:
    gan.stages: {low: 3, high: 10}
    gan.lr_scale: {low: 0.05, high: 0.8, log: true}
