#include "io/utf16.h"

#include <iconv.h>

#include <cstdint>

#include "io/file.h"

namespace voxact::detail {

std::string from_utf16(std::string_view bytes) {
  std::string utf8(bytes.size() / 2 * 3, '\0');
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    refuse("this system's iconv cannot read UTF-16; save it as UTF-8");
  char* from = const_cast<char*>(bytes.data());
  char* to = utf8.data();
  std::size_t left = bytes.size();
  std::size_t room = utf8.size();
  iconv(converter, &from, &left, &to, &room);
  iconv_close(converter);
  if (left != 0) refuse("its UTF-16 is damaged or cut short at byte ", bytes.size() - left);
  utf8.resize(utf8.size() - room);
  return utf8;
}

}  // namespace voxact::detail
