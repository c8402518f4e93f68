def prefers_ours(request, x, shape, tracked):
    return True
