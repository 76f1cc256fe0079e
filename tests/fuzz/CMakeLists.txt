# Without libFuzzer the targets are only compiled, so that they keep up with the engine.
function(voxact_add_fuzzer name source)
  if(VOXACT_SANITIZE MATCHES "fuzzer")
    add_executable(fuzz_${name} ${source})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT ${source})
  endif()
  target_link_libraries(fuzz_${name} PRIVATE voxact_engine)
endfunction()

voxact_add_fuzzer(cloud cloud.cpp)
voxact_add_fuzzer(model model.cpp)
