# An autoscaling Ray cluster on AWS: `ray up cluster.yaml`.
# First follow docs/clusters.md: make the two instance profiles, and set the region and ImageId.
cluster_name: raydata
max_workers: 24
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # a node that is only stopped still pays for its disk

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: ray
  pull_before_run: true

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it plans and schedules; workers decode
    node_config:
      InstanceType: m7i.2xlarge
      # Ray's default image is too old: torch's CUDA 13 needs NVIDIA's driver 580 or later.
      ImageId: &image ami-SET-THIS
      IamInstanceProfile: {Name: raydata-head} # Ray's default role cannot pass on the workers'
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, DeleteOnTermination: true}
  decode:
    min_workers: 1
    max_workers: 20
    resources: {}
    node_config:
      InstanceType: c7a.4xlarge
      InstanceMarketOptions: {MarketType: spot} # a lost node costs only its shards in flight
      ImageId: *image
      IamInstanceProfile: &profile {Name: raydata-workers}
      BlockDeviceMappings: *disk
  train:
    min_workers: 0
    max_workers: 4
    # With CPUs on offer, the autoscaler would start these when it can get no more decode nodes.
    # Training workers and GPU stages ask Ray only for a GPU, and still use the node's cores.
    resources: {CPU: 0}
    node_config:
      InstanceType: g6.4xlarge
      ImageId: *image
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk

# Each node builds and installs raydata from these.
file_mounts:
  /tmp/raydata/pyproject.toml: ./pyproject.toml
  /tmp/raydata/setup.py: ./setup.py
  /tmp/raydata/MANIFEST.in: ./MANIFEST.in
  /tmp/raydata/README.md: ./README.md
  /tmp/raydata/constraints.txt: ./constraints.txt
  /tmp/raydata/raydata: ./raydata
rsync_exclude: ["*.so", __pycache__]

# A running container would go on seeing the old version of each single file above.
initialization_commands:
  - docker rm --force ray || true

setup_commands:
  - command -v gcc || (sudo apt-get update && sudo apt-get install -y gcc libc6-dev)
  - rm -rf ~/raydata-src && cp -r /tmp/raydata ~/raydata-src
  # The autoscaler's boto3 must match the botocore that raydata brings.
  - cd ~/raydata-src && pip install -c constraints.txt ".[text]" boto3
  # pip succeeds even if the JPEG kernel did not compile.
  - cd ~ && python -c "import raydata.media._kernel"

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
