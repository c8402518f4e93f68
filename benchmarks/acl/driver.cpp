// driver CPU [LIBRARY]: runs the layers that standard input lists, between marks for counter.c.
// Arrays are the files NAME.x, NAME.weights and NAME.bias, and the result goes to NAME.y.
#include <limits>  // which ACL's headers forget

#include <arm_compute/runtime/NEON/NEFunctions.h>
#include <arm_compute/runtime/NEON/NEScheduler.h>
#include <arm_compute/runtime/Tensor.h>
#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iostream>

using namespace arm_compute;
using std::cin, std::string;

template <class Call> void counted(Call call) {
    syscall(0x7777);
    call();
    syscall(0x7777);
}

char *contents(const string &path) {
    size_t size = std::filesystem::file_size(path);
    char *data = static_cast<char *>(aligned_alloc(64, size));
    std::ifstream(path).read(data, size);
    return data;
}

// ACL pads the rows of a tensor, so they move one at a time.
void transfer(Tensor &tensor, const string &path, bool reads) {
    const ITensorInfo &info = *tensor.info();
    std::fstream file(path, reads ? std::ios::in : std::ios::out);
    size_t row = info.dimension(0), bytes = row * info.element_size();
    for (size_t cell = 0; cell < info.tensor_shape().total_size(); cell += row) {
        auto *at = (char *)tensor.ptr_to_element(index2coords(info.tensor_shape(), cell));
        reads ? (void)file.read(at, bytes) : (void)file.write(at, bytes);
    }
}

// Reads a tensor's description: the type, the shape, a zero point and its scales.
void describe(Tensor &tensor, DataLayout layout) {
    static const std::map<string, DataType> types{
        {"float32", DataType::F32}, {"int32", DataType::S32}, {"uint8", DataType::QASYMM8},
        {"int8", DataType::QASYMM8_SIGNED}, {"channels", DataType::QSYMM8_PER_CHANNEL}};
    string type;
    size_t a, b, c, d, count;
    int zero;
    cin >> type >> a >> b >> c >> d >> zero >> count;
    std::vector<float> scales(count);
    for (float &scale : scales) cin >> scale;
    TensorInfo info(TensorShape(d, c, b, a), 1, types.at(type), QuantizationInfo(scales, {zero}));
    info.set_data_layout(layout);
    tensor.allocator()->init(info);
}

template <class Layer, class... Arguments> std::unique_ptr<IFunction> made(Arguments... given) {
    auto layer = std::make_unique<Layer>();
    layer->configure(given...);
    return layer;
}

void run_acl(const string &name) {
    string op, order;
    unsigned kernel, stride, pad, ceil;
    cin >> op >> order >> kernel >> stride >> pad >> ceil;
    auto layout = order == "NHWC" ? DataLayout::NHWC : DataLayout::NCHW;
    PadStrideInfo steps(stride, stride, pad, pad, DimensionRoundingType(ceil));
    Tensor x, y, weights, bias;
    bool convolves = op == "dense" || op == "gemm" || op == "depthwise";
    describe(x, layout);
    if (convolves) for (Tensor *tensor : {&y, &weights, &bias}) describe(*tensor, layout);
    auto kind = op == "max" ? PoolingType::MAX : op == "avg" ? PoolingType::AVG : PoolingType::L2;
    auto layer = op == "dense"     ? made<NEConvolutionLayer>(&x, &weights, &bias, &y, steps)
               : op == "gemm"      ? made<NEGEMMConvolutionLayer>(&x, &weights, &bias, &y, steps)
               : op == "depthwise" ? made<NEDepthwiseConvolutionLayer>(&x, &weights, &bias, &y, steps)
               : op == "im2col"    ? made<NEIm2Col>(&x, &y, Size2D(kernel, kernel), steps, false)
               : made<NEPoolingLayer>(&x, &y, PoolingLayerInfo(kind, kernel, layout, steps, true));
    for (Tensor *tensor : {&x, &y, &weights, &bias}) tensor->allocator()->allocate();
    transfer(x, name + ".x", true);
    if (convolves) transfer(weights, name + ".weights", true), transfer(bias, name + ".bias", true);
    layer->prepare();
    counted([&] { layer->run(); });
    transfer(y, name + ".y", false);
}

void run_ours(const string &name, void *library) {
    size_t result_bytes, workspace_bytes;
    cin >> result_bytes >> workspace_bytes;
    auto layer = (int (*)(const void *, void *, void *))dlsym(library, name.c_str());
    char *x = contents(name + ".x"), *y = (char *)aligned_alloc(64, result_bytes);
    void *workspace = aligned_alloc(64, workspace_bytes);
    counted([&] { if (layer(x, y, workspace)) abort(); });
    std::ofstream(name + ".y").write(y, result_bytes);
    free(x), free(y), free(workspace);
}

int main(int count, char **arguments) {
    NEScheduler::get().set_num_threads(1);
    // ACL has kernels of its own for this core, and the files that would name it are the host's.
    if (CPUInfo &cpu = NEScheduler::get().cpu_info(); string(arguments[1]) == "cortex-a53")
        for (unsigned i = 0; i < cpu.get_cpu_num(); i++) cpu.set_cpu_model(i, CPUModel::A53);
    void *library = count > 2 ? dlopen(arguments[2], RTLD_NOW) : nullptr;
    for (string name; cin >> name;) count > 2 ? run_ours(name, library) : run_acl(name);
}
