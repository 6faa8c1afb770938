# A script: writes the C++ file SOURCE, whose kernel_image() gives the bytes of the file FATBIN.
file(READ ${FATBIN} digits HEX)
string(REPEAT "." 32 line)
string(REGEX REPLACE "(${line})" "\\1\n" digits "${digits}")
string(REGEX REPLACE "([0-9a-f][0-9a-f])" "0x\\1," bytes "${digits}")
file(WRITE ${SOURCE} "#include \"device/cuda/kernels/image.hpp\"

const void* memlane::detail::cuda::kernel_image() noexcept {
  alignas(16) static const unsigned char image[] = {
${bytes}};
  return image;
}
")
