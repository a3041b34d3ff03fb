graph [
  name "tiny"
  node [
    id 0
    label "Zo&#235;"
    x 1.0
    x 0.0
    x 0.0
    value 0
    graphics [
      x 0.5
      fill "#fff"
    ]
  ]
  node [
    id 1
    label "=1+1"
    x 0.0
    x 2.0
    x 0.0
    value 0
    graphics [
      x 0.5
      fill "#fff"
    ]
  ]
  node [
    id 2
    label "007"
    x 1.0
    x 0.0
    x 3.0
    value 1
    graphics [
      x 0.5
      fill "#fff"
    ]
  ]
  node [
    id 3
    label "7"
    x 0.0
    x 0.0
    x 0.0
    value 1
    graphics [
      x 0.5
      fill "#fff"
    ]
  ]
  node [
    id 4
    label "a,b"
    x 0.0
    x 1.0
    x 1.0
    value 2
    graphics [
      x 0.5
      fill "#fff"
    ]
  ]
  node [
    id 5
    label "-x"
    x 5.0
    x 0.0
    x 0.0
    value 2
    graphics [
      x 0.5
      fill "#fff"
    ]
  ]
  edge [
    source 0
    target 1
    weight 1.E-05
  ]
  edge [
    source 0
    target 2
    weight 1.E-05
  ]
  edge [
    source 1
    target 2
    weight 1.E-05
  ]
  edge [
    source 2
    target 3
    weight 1.E-05
  ]
  edge [
    source 3
    target 4
    weight 1.E-05
  ]
]
