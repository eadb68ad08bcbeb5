# A Ray cluster on your own machines: 8 nodes with 4 RTX 4090 each. See docs/cluster.md.
#   ray up cluster.yaml
#   python -m orchestrator.sweep placement --data /shared/ssdd --cluster cluster.yaml
#   python -m orchestrator.cluster down      # `ray down` would leave the workers running
cluster_name: detectors

# Edit the addresses, the SSH user and key, and the storage.
provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12, 192.0.2.13, 192.0.2.14, 192.0.2.15, 192.0.2.16, 192.0.2.17]
auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/detectors   # Ray copies it to the head: make one for this alone
metadata:
  storage: /shared/checkpoints        # a folder that every node mounts, or s3://bucket/folder
  gpus_per_node: 4
  workspace: ~/runs                   # on the head's own disk, since it holds SQLite databases
  mlflow_port: 5000                   # on the head's loopback

auth_mode: token                      # needs Ray 2.61

# Folder by folder, because Ray reads every file below a mount, `rsync_exclude` or not.
file_mounts:
  ~/.orchestrator/source/gan: ./gan
  ~/.orchestrator/source/nets: ./nets
  ~/.orchestrator/source/orchestrator: ./orchestrator
  ~/.orchestrator/source/search_spaces: ./search_spaces
  ~/.orchestrator/source/pyproject.toml: ./pyproject.toml
  ~/.orchestrator/source/README.md: ./README.md
rsync_exclude: [__pycache__]
cluster_synced_files: [~/.orchestrator/versions.txt]

setup_commands: []
head_setup_commands:
  - bash ~/.orchestrator/source/orchestrator/remote/install.sh head
worker_setup_commands:
  - bash ~/.orchestrator/source/orchestrator/remote/install.sh worker

head_start_ray_commands:
  - . ~/.orchestrator/activate && python -m orchestrator.remote.head halt && ray stop
  - . ~/.orchestrator/activate && python -m orchestrator.remote.head mlflow
  # On one's own machines, the second autoscaler starts only one of the workers.
  - >-
    . ~/.orchestrator/activate && RAY_enable_autoscaler_v2=0 ray start --head --port=6379
    --node-ip-address="$(python -m orchestrator.remote.head address)"
    --autoscaling-config=~/ray_bootstrap_config.yaml --labels=orchestrator=head
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - . ~/.orchestrator/activate && ray stop && ray start --address="$RAY_HEAD_IP:6379"
