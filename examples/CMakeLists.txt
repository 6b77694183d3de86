# Each checks its own result, and exits with 0 if that is right.
set(reel_examples armijo audio_effect bundle_adjustment curve_fit custom_op eigen_simulator
                  gradient_check many_fits neural_ode own_search pinn predictive_control
                  search_picture shampoo small_network trust_region)
if(REEL_DLPACK_INCLUDE)
  list(APPEND reel_examples dlpack_exchange)
endif()
set(reel_examples ${reel_examples} PARENT_SCOPE)
foreach(name ${reel_examples} char_transformer fine_tune_resnet gpt2_lora)
  reel_program(example_${name} ${name}.cpp)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()

target_link_libraries(example_eigen_simulator PRIVATE reel_headers::eigen)
if(REEL_DLPACK_INCLUDE)
  target_include_directories(example_dlpack_exchange SYSTEM PRIVATE ${REEL_DLPACK_INCLUDE})
endif()

if(TARGET reel::mpi)
  reel_program(data_parallel data_parallel.cpp)
  target_link_libraries(data_parallel PRIVATE reel::mpi)
endif()
