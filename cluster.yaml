# An autoscaling Ray cluster on AWS: `ray up cluster.yaml`. See docs/clusters.md.
# Set the region, and an instance profile that may use your buckets.
cluster_name: raydata
max_workers: 24
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2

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
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  decode:
    min_workers: 1
    max_workers: 20
    resources: {}
    node_config:
      InstanceType: c7a.4xlarge
      InstanceMarketOptions: {MarketType: spot} # a lost node costs only its shards in flight
      IamInstanceProfile: &profile {Name: raydata-workers}
      BlockDeviceMappings: *disk
  train:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g6.4xlarge
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk

# The nodes get raydata's dependencies here. `ray job submit` ships its current code.
file_mounts:
  /tmp/raydata/pyproject.toml: ./pyproject.toml
  /tmp/raydata/README.md: ./README.md
  /tmp/raydata/constraints.txt: ./constraints.txt
  /tmp/raydata/raydata: ./raydata

setup_commands:
  - cp -r /tmp/raydata ~/raydata-src && cd ~/raydata-src && pip install -c constraints.txt ".[text]"

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
