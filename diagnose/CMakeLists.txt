fuser_embed(diagnose/embedded.h
  kPage diagnose/page/page.html
  kStyle diagnose/page/page.css
  kScript diagnose/page/page.js)

fuser_layer(diagnose fuser_runtime)
