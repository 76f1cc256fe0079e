# Every measurement in the manual and the README. `scripts/docs --update` turns them into tables and charts.

headline:
  columns: ["User code on an H100, in ms", spconv, "Voxact, unedited", "Voxact, with `accelerate`"]
  rows:
    - ["U-Net, inference on a KITTI scan", &unet_spconv 14.5, &unet 6.8, &unet_fast 1.98]
    - ["U-Net, a training step on four scans", &step_spconv 72.9, &step 30.5, &step_fast 21.8]
    - ["Detector backbone, a training step on four scans", &detector_spconv 36.7, &detector 19.5, &detector_fast 12.9]

accelerated:
  columns: [Network and work, "Voxact, eager", "Voxact, accelerated", "Eager, MiB", "Accelerated, MiB"]
  chart:
    title: Users' networks with and without voxact.accelerate, on an H100
    axis: Wall time in ms
    columns: ["Voxact, eager", "Voxact, accelerated"]
  rows:
    - ["MinkowskiEngine U-Net, kitti, inference", 5.87, 1.85, 162, 352]
    - ["spconv U-Net, kitti, inference", 8.0, *unet_fast, 183, 353]
    - ["MinkowskiEngine U-Net, kitti, training", 23.9, 8.83, 1138, 1312]
    - ["spconv U-Net, kitti, training", 28.8, 9.25, 1175, 1309]
    - ["MinkowskiEngine U-Net, kitti4, training", 29.3, 20.8, 3988, 4064]
    - ["spconv U-Net, kitti4, training", 33.1, *step_fast, 4001, 4068]
    - ["SparseConvNet U-Net, kitti4, training", 36.9, 23.0, 3474, 2968]
    - ["Detector, detector4, training", 23.0, *detector_fast, 1969, 2892]

networks:
  columns: [Network and work, Voxact, spconv, "Voxact, MiB", "spconv, MiB"]
  chart:
    title: Networks written for spconv, on an H100
    axis: Time as a share of spconv's (shorter is faster)
    columns: [Voxact, spconv]
    relative_to: spconv
  rows:
    - ["U-Net, kitti, inference", *unet, *unet_spconv, 181, 151]
    - ["U-Net, kitti11, inference", 22.8, 41.8, 1605, 1627]
    - ["U-Net, kitti4, training", *step, *step_spconv, 3984, 3973]
    - ["Detector, detector, inference", 4.2, 8.3, 109, 121]
    - ["Detector, detector4, training", *detector, *detector_spconv, 1958, 2123]
    - ["Decoder, shell, inference", 21.0, 46.2, 1051, 1031]
    - ["Decoder, shell, training", 74.6, 159.6, 12595, 12600]

detector:
  columns: [Engine, "Wall time, ms"]
  chart:
    title: A whole CenterPoint-style detector, on an H100
    axis: Wall time in ms
  rows:
    - ["Voxact, compiled", 1.42]
    - ["spconv with torch's head", 15.5]

scenes:
  columns: [Scene and budget, "Voxact, s", "Peak resident memory, MiB", Tiles, Halo's share of the points that ran]
  chart:
    title: Labelling simulated streets with MinkUNet, on an H100
    axis: Wall time in seconds
    columns: ["Voxact, s"]
  rows:
    - ["2 million points, 2G", 1.72, 429, 2, "6%"]
    - ["20 million points, 2G", 5.93, 986, 25, "13%"]
    - ["100 million points, the default", 26.3, 8710, 4, "5%"]

scenes_cpu:
  columns: [Points, "CPU time for a point, µs", "Peak resident memory, MiB", Tiles, Halo's share of the points that ran]
  chart:
    title: Labelling simulated streets with a narrow MinkUNet, on two x86-64 cores
    axis: CPU time for a point in µs
    columns: ["CPU time for a point, µs"]
  rows:
    - ["2 million", 4.1, 1293, 1, "0%"]
    - ["20 million", 5.5, 1469, 13, "21%"]

minkunet:
  columns: [Workload, "Voxact, exported", "Voxact, eager", Best peer, spconv, Plain PyTorch]
  chart:
    title: MinkUNet inference with its maps, on an H100
    axis: Wall time in ms
    columns: ["Voxact, exported", "Voxact, eager", Best peer, spconv]
  rows:
    - [nus10, 0.89, 3.0, 8.6, 14.7, 66]
    - [kitti, 1.66, 3.1, 12.2, 15.9, 64]
    - [bunny, 1.84, 3.5, 13.3, 15.7, 72]
    - [kitti11, 12.8, 13.9, 34.6, 40.3, 192]

training:
  columns: [Engine, "Wall time, ms", "Memory, MiB", Gradient error]
  chart:
    title: A training step of MinkUNet on kitti4, on an H100
    axis: Wall time in ms
    columns: ["Wall time, ms"]
  rows:
    - ["Voxact, eager", 26.7, 3836, "3.9e-2"]
    - [Best peer, 53.6, 3790]
    - [spconv, 75.1, 3862, "7.0e-2"]
    - [spconv-triton, 89.8, 3864, "4.0e-2"]
    - [Plain PyTorch, 275, null, "5.0e-2"]

layers:
  columns: ["Workload, channels", Voxact, Voxact on mma_sync, Best peer, spconv, Plain PyTorch]
  chart:
    title: One size-3 layer, forward, on an H100
    axis: GPU time as a share of the best peer's (shorter is faster)
    columns: [Voxact, Voxact on mma_sync, Best peer]
    relative_to: Best peer
  rows:
    - ["nus10, 32", 6.9, 9.4, 14, 15, 193]
    - ["nus10, 64", 8.3, 14, 20, 20, 206]
    - ["nus10, 128", 16, 28, 37, 48, 239]
    - ["nus10, 256", 38, 61, 78, 104, 325]
    - ["kitti, 32", 9.4, 11, 19, 27, 410]
    - ["kitti, 64", 16, 21, 41, 43, 491]
    - ["kitti, 128", 42, 61, 94, 115, 658]
    - ["kitti, 256", 112, 207, 224, 313, 1019]
    - ["bunny, 32", 29, 34, 47, 63, 1842]
    - ["bunny, 64", 62, 74, 92, 101, 2342]
    - ["bunny, 128", 135, 279, 233, 276, 3398]
    - ["bunny, 256", 444, 1087, 734, 984, 6114]
    - ["kitti11, 32", 94, 111, 168, 216, 3045]
    - ["kitti11, 64", 182, 196, 270, 288, 4014]
    - ["kitti11, 128", 349, 610, 594, 672, 6118]
    - ["kitti11, 256", 933, 2081, 1625, 2309, 10160]

gradients:
  columns: ["Workload, channels", Voxact, Best peer, spconv]
  chart:
    title: One size-3 layer, forward and backward, on an H100
    axis: GPU time as a share of the best peer's (shorter is faster)
    columns: [Voxact, Best peer]
    relative_to: Best peer
  rows:
    - ["nus10, 32", 26, 46, 101]
    - ["nus10, 64", 31, 71, 118]
    - ["nus10, 128", 52, 136, 180]
    - ["nus10, 256", 114, 293, 398]
    - ["kitti, 32", 40, 118, 248]
    - ["kitti, 64", 65, 144, 289]
    - ["kitti, 128", 128, 297, 498]
    - ["kitti, 256", 313, 717, 1385]
    - ["bunny, 32", 125, 178, 385]
    - ["bunny, 64", 236, 307, 479]
    - ["bunny, 128", 409, 701, 1147]
    - ["bunny, 256", 1279, 2204, 3960]
    - ["kitti11, 32", 312, 610, 1530]
    - ["kitti11, 64", 563, 932, 1715]
    - ["kitti11, 128", 1032, 1744, 3433]
    - ["kitti11, 256", 2740, 4989, 11811]

shapes:
  columns: [Layer, Forward, Weight gradient, Forward and backward]
  chart:
    title: Other kinds of layer on kitti4, on an H100
    axis: GPU time in µs
    columns: [Forward, Forward and backward]
  rows:
    - ["16 channels", 21, 40, 86]
    - ["36 channels", 92, 78, 252]
    - ["108 channels", 173, 122, 470]
    - ["252 channels", 431, 348, 1220]
    - ["64 channels, float32", 190, 203, 542]
    - ["256 channels, float32", 1794, 1577, 5226]
    - ["64 channels, TF32", 118, 121, 353]
    - ["256 channels, TF32", 857, 1159, 2720]
    - ["96 channels, depthwise", 161, 89, 410]
    - ["96 channels, depthwise, size 7", 432, 305, 1163]

maps:
  columns: [Workload, Voxact, Best peer, spconv, Plain PyTorch]
  chart:
    title: Building a size-3 map from coordinates, on an H100
    axis: GPU time in µs
    columns: [Voxact, Best peer, spconv]
  rows:
    - [nus10, 46, 62, 63, 855]
    - [kitti, 70, 114, 130, 937]
    - [bunny, 128, 125, 134, 1016]
    - [kitti11, 427, 569, 687, 2620]

segments:
  columns: [Size, Voxact, index_add_, torch.sparse.mm, Building Voxact's map]
  chart:
    title: The mean of each segment, forward and backward, on an H100
    axis: Wall time as a share of index_add_'s (shorter is faster)
    columns: [Voxact, index_add_, torch.sparse.mm]
    relative_to: index_add_
  rows:
    - ["Small", 147, 273, 813, 412]
    - ["Small, one long segment", 214, 277, 977, 389]
    - ["Large", 2843, 10923, 3887, 2267]
    - ["Large, one long segment", 2706, 20093, 18171, 2025]

cpu:
  columns: [Work, Voxact, Plain PyTorch]
  chart:
    title: Two cores of an AMD EPYC with AVX-512
    axis: Wall time as a share of plain PyTorch's (shorter is faster)
    relative_to: Plain PyTorch
  rows:
    - ["A layer of 32 channels", 8.8, 24]
    - ["A layer of 64 channels", 17, 64]
    - ["A layer of 128 channels", 70, 189]
    - ["A layer of 256 channels", 204, 523]
    - ["A size-3 map", 35, 147]
    - ["MinkUNet with its maps", 1498, 3926]

rounding:
  columns: [dtype, wgmma, mma_sync, fallback on the H100, cpu]
  rows:
    - [float16, "1.6e-3", "1.6e-3", "1.6e-3", "1.6e-3"]
    - [float32, "1.6e-6", "1.4e-6", "7.2e-7", "7.1e-7"]
