from airlock import tools

print(tools.stock.lookup(sku="bolt"))
