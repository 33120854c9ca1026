//! Giving back the memory that only starting needs.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

/// Returns freed memory to the kernel, and unmaps the program's code and constants. Those that are used again come
/// back from the page cache. The others, such as the parsers and the loader, are then the first that it can drop.
pub fn release_memory() {
    // SAFETY: it touches only memory that is free. Parsing the kernel's BTF leaves megabytes that glibc would keep.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
    // SAFETY: the function has the signature that this expects, and uses no data.
    unsafe { libc::dl_iterate_phdr(Some(unmap_program), std::ptr::null_mut()) };
}

/// The program is the first object, and the result ends the iteration.
unsafe extern "C" fn unmap_program(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the C library describes a loaded object, with so many headers.
    let (base, segments) = unsafe {
        ((*object).dlpi_addr, std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()))
    };
    let page = rustix::param::page_size();
    for segment in segments.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0) {
        let bounds = [segment.p_vaddr, segment.p_vaddr + segment.p_filesz];
        let [Ok(start), Ok(end)] = bounds.map(|offset| usize::try_from(base + offset)) else { continue };
        let (start, end) = (start.next_multiple_of(page), end / page * page);
        // SAFETY: these whole pages are never written, so they come back from the file as they are.
        unsafe { libc::madvise(start as *mut c_void, end.saturating_sub(start), libc::MADV_DONTNEED) };
    }
    1
}
