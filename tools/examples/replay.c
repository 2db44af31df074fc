// Makes a call that Launch.export wrote, with the CUDA driver alone.
//
//     nvcc tools/examples/replay.c -o replay -lcuda
//     ./replay FOLDER
//
// Each array comes from FOLDER/NAME.bin, which holds its memory from the first element to the last, and goes back there.
// It trusts the folder, as it must: the PTX in it runs.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUIRE(holds, what) do { if (!(holds)) { fprintf(stderr, "replay: %s\n", what); exit(1); } } while (0)
#define CUDA(call) REQUIRE((call) == CUDA_SUCCESS, #call)
#define EACH(item, list) for (Json item = first(list); item; item = next(item))
enum { MAX_ARRAYS = 64, MAX_ARGUMENTS = 1024, MAX_PARAMETER_BYTES = 32768, MAX_NAME = 4096 };

// Enough JSON for launch.json, whose strings need no escapes. An object is walked as key, value, key, value.
typedef const char *Json;
static Json item_at(Json at) { at += strspn(at, " \n\r\t,:"); return strchr("]}", *at) ? NULL : at; }
static Json first(Json list) { return item_at(list + 1); }
static Json next(Json at) {
    if (*at == '"') return item_at(strchr(at + 1, '"') + 1);
    if (!strchr("[{", *at)) return item_at(at + strcspn(at, ",]}"));
    for (int depth = 0; depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');) at++;
    return item_at(at + 1);
}
static char *text(Json at) { return strndup(at + 1, strcspn(at + 1, "\"")); }
static Json field(Json object, const char *name) {
    for (Json key = first(object); key; key = next(next(key)))
        if (!strncmp(key + 1, name, strlen(name)) && key[1 + strlen(name)] == '"') return next(key);
    return NULL;
}
static long long number(Json object, const char *name) { Json at = field(object, name); return at ? atoll(at) : 0; }
#define NUMBERS(type, variable, object, name) \
    type variable[5] = {0}; { int i = 0; if (field(object, name)) EACH(each, field(object, name)) variable[i++] = atoll(each); }

static struct { char *name, file[MAX_NAME], *host; size_t bytes; CUdeviceptr address; } arrays[MAX_ARRAYS];
static int array_count;

static char *contents(const char *path, size_t *bytes) {
    FILE *file = fopen(path, "rb");
    REQUIRE(file && !fseek(file, 0, SEEK_END), path);
    char *data = calloc((*bytes = ftell(file)) + 1, 1);
    rewind(file);
    REQUIRE(data && fread(data, 1, *bytes, file) == *bytes && !fclose(file), path);
    return data;
}

static CUdeviceptr address(Json argument, CUdeviceptr scratch) {
    CUdeviceptr base = scratch;
    for (int i = 0; i < array_count; i++)
        if (!strcmp(arrays[i].name, text(field(argument, "pointer")))) base = arrays[i].address;
    return base + number(argument, "offset");
}

static void encode(CUtensorMap *map, Json given, CUdeviceptr scratch) {
    NUMBERS(cuuint64_t, shape, given, "globalDim") NUMBERS(cuuint64_t, strides, given, "globalStrides")
    NUMBERS(cuuint32_t, box, given, "boxDim") NUMBERS(cuuint32_t, steps, given, "elementStrides")
    NUMBERS(int, lower, given, "pixelBoxLowerCorner") NUMBERS(int, upper, given, "pixelBoxUpperCorner")
#define ARRAY map, number(given, "tensorDataType"), number(given, "tensorRank"), (void *)address(given, scratch), shape, strides
#define MANNER steps, number(given, "interleave"), number(given, "swizzle"), number(given, "l2Promotion"), number(given, "oobFill")
    if (field(given, "boxDim")) CUDA(cuTensorMapEncodeTiled(ARRAY, box, MANNER));
    else CUDA(cuTensorMapEncodeIm2col(ARRAY, lower, upper, number(given, "channelsPerPixel"), number(given, "pixelsPerColumn"), MANNER));
}

static void launch(Json step, CUdeviceptr scratch) {
    static _Alignas(128) unsigned char values[MAX_PARAMETER_BYTES + 128 * MAX_ARGUMENTS];
    void *arguments[MAX_ARGUMENTS];
    size_t count = 0, used = 0, bytes;
    EACH(argument, field(step, "arguments")) {
        REQUIRE(count < MAX_ARGUMENTS, "too many arguments");
        unsigned char *value = arguments[count++] = values + used;
        Json hex = field(argument, "bytes");
        for (bytes = 0; hex && hex[1 + 2 * bytes] != '"'; bytes++) sscanf(hex + 1 + 2 * bytes, "%2hhx", value + bytes);
        if (field(argument, "pointer")) *(CUdeviceptr *)value = address(argument, scratch);
        if (field(argument, "tensor_map")) encode((CUtensorMap *)value, field(argument, "tensor_map"), scratch);
        used += bytes / 128 * 128 + 128;
    }
    CUmodule module;
    CUfunction function;
    CUDA(cuModuleLoadData(&module, contents(text(field(step, "ptx")), &bytes)));
    CUDA(cuModuleGetFunction(&function, module, text(field(step, "entry"))));
    CUDA(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, number(step, "shared_bytes")));

    NUMBERS(unsigned, grid, step, "grid") NUMBERS(unsigned, block, step, "block") NUMBERS(unsigned, cluster, step, "cluster")
    CUlaunchAttribute attributes[3];
    CUlaunchConfig config = {grid[0], grid[1], grid[2], block[0], block[1], block[2], number(step, "shared_bytes"), 0, attributes, 0};
#define ADD(name, ...) attributes[config.numAttrs++] = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_##name, .value = {__VA_ARGS__}}
    if (cluster[0] * cluster[1] * cluster[2] > 1) ADD(CLUSTER_DIMENSION, .clusterDim = {cluster[0], cluster[1], cluster[2]});
    if (*field(step, "dependent") == 't') ADD(PROGRAMMATIC_STREAM_SERIALIZATION, .programmaticStreamSerializationAllowed = 1);
    if (*field(step, "cooperative") == 't') ADD(COOPERATIVE, .cooperative = 1);
    CUDA(cuLaunchKernelEx(&config, function, arguments, NULL));
}

int main(int count, char **words) {
    REQUIRE(count == 2 && !chdir(words[1]), "usage: replay FOLDER");
    size_t bytes;
    Json call = contents("launch.json", &bytes);
    REQUIRE(*call == '{' && number(call, "format") == 1, "launch.json is not in format 1");
    CUdevice device;
    CUcontext context;
    CUdeviceptr scratch;
    CUDA(cuInit(0));
    CUDA(cuDeviceGet(&device, 0));
    CUDA(cuDevicePrimaryCtxRetain(&context, device));
    CUDA(cuCtxSetCurrent(context));
    CUDA(cuMemAlloc(&scratch, number(call, "scratch_bytes") + 1));

    for (Json key = first(field(call, "arrays")); key; key = next(next(key)), array_count++) {
        REQUIRE(array_count < MAX_ARRAYS, "too many arrays");
        __typeof__(*arrays) *array = &arrays[array_count];
        snprintf(array->file, MAX_NAME, "%s.bin", array->name = text(key));
        array->host = contents(array->file, &array->bytes);
        CUDA(cuMemAlloc(&array->address, array->bytes + 16));
        CUDA(cuMemcpyHtoD(array->address += number(next(key), "address_mod_16"), array->host, array->bytes));
    }
    EACH(step, field(call, "steps")) launch(step, scratch);
    CUDA(cuCtxSynchronize());
    for (int i = 0; i < array_count; i++) {
        CUDA(cuMemcpyDtoH(arrays[i].host, arrays[i].address, arrays[i].bytes));
        FILE *file = fopen(arrays[i].file, "wb");
        REQUIRE(file && fwrite(arrays[i].host, 1, arrays[i].bytes, file) == arrays[i].bytes && !fclose(file), arrays[i].file);
    }
    return 0;
}
