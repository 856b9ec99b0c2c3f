//! The calls into FAISS. Its safe wrapper can neither search through `&self` nor filter by id.
#![expect(unsafe_code, reason = "FAISS has only a C interface")]

use std::ffi::{CStr, CString, c_int};
use std::path::Path;
use std::ptr::{NonNull, null_mut};

use faiss_sys as sys;

use crate::{Error, Result, RowSet};

unsafe extern "C" {
    /// Applies to the calling thread only.
    safe fn omp_set_num_threads(threads: c_int);
}

/// FAISS's static constructors use AVX2 when `.cargo/config.toml` builds it with that, so on an
/// older processor the program would die before `main` without a word. The low number runs this
/// before them.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[used]
#[unsafe(link_section = ".init_array.00101")]
static CHECK_PROCESSOR: extern "C" fn() = {
    extern "C" fn check_processor() {
        let needed = option_env!("CXXFLAGS_x86_64_unknown_linux_gnu")
            .is_some_and(|flags| flags.contains("avx2"));
        if needed && !(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")) {
            eprintln!(
                "error: this build needs a processor with AVX2 and FMA. In a virtual machine, pass the host's \
                 processor through; otherwise build with `CXXFLAGS_x86_64_unknown_linux_gnu=-O3 make build`."
            );
            std::process::exit(1);
        }
    }
    check_processor
};

fn check(status: c_int) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: after a failure this is null or a C string that lives until the thread's next call
    // into FAISS.
    let message = unsafe {
        sys::faiss_get_last_error()
            .as_ref()
            .map(|text| CStr::from_ptr(text).to_string_lossy())
    };
    Err(Error::Vector(message.unwrap_or_default().into_owned()))
}

fn c_string(bytes: &[u8]) -> Result<CString> {
    CString::new(bytes).map_err(|error| Error::Vector(error.to_string()))
}

pub enum Metric {
    InnerProduct,
    Distance,
}

pub struct Index(*mut sys::FaissIndex);

// SAFETY: the pointer is owned, and FAISS allows concurrent searches of a CPU index. All else takes
// `&mut self`.
unsafe impl Send for Index {}
unsafe impl Sync for Index {}

impl Index {
    pub fn new(dimensions: usize, factory: &str, metric: Metric) -> Result<Self> {
        let (mut index, factory) = (null_mut(), c_string(factory.as_bytes())?);
        let metric = match metric {
            Metric::InnerProduct => sys::FaissMetricType_METRIC_INNER_PRODUCT,
            Metric::Distance => sys::FaissMetricType_METRIC_L2,
        };
        // SAFETY: both pointers are valid for the call.
        check(unsafe {
            sys::faiss_index_factory(&mut index, dimensions as c_int, factory.as_ptr(), metric)
        })?;
        Ok(Self(index))
    }

    pub fn read(path: &Path) -> Result<Self> {
        let (mut index, path) = (null_mut(), c_string(path.as_os_str().as_encoded_bytes())?);
        // SAFETY: both pointers are valid for the call.
        check(unsafe { sys::faiss_read_index_fname(path.as_ptr(), 0, &mut index) })?;
        Ok(Self(index))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let path = c_string(path.as_os_str().as_encoded_bytes())?;
        // SAFETY: both pointers are valid for the call.
        check(unsafe { sys::faiss_write_index_fname(self.0, path.as_ptr()) })
    }

    /// How many whole vectors `values` holds.
    fn count(&self, values: &[f32]) -> i64 {
        // SAFETY: the index is live.
        values.len() as i64 / i64::from(unsafe { sys::faiss_Index_d(self.0) })
    }

    pub fn train(&mut self, vectors: &[f32]) -> Result<()> {
        omp_set_num_threads(1);
        // SAFETY: FAISS reads `count` vectors, which `vectors` holds.
        check(unsafe { sys::faiss_Index_train(self.0, self.count(vectors), vectors.as_ptr()) })
    }

    pub fn add(&mut self, vectors: &[f32]) -> Result<()> {
        omp_set_num_threads(1);
        // SAFETY: FAISS reads `count` vectors, which `vectors` holds.
        check(unsafe { sys::faiss_Index_add(self.0, self.count(vectors), vectors.as_ptr()) })
    }

    /// This index as inverted lists, if it is that.
    fn inverted(&self) -> Option<NonNull<sys::FaissIndexIVF>> {
        // SAFETY: the cast is checked, and gives null for another kind of index.
        NonNull::new(unsafe { sys::faiss_IndexIVF_cast(self.0) })
    }

    pub fn lists(&self) -> usize {
        // SAFETY: the index is live and of this kind.
        self.inverted().map_or(1, |index| unsafe {
            sys::faiss_IndexIVF_nlist(index.as_ptr())
        })
    }

    /// How many lists a search should read. It is saved with the index.
    pub fn probes(&self) -> usize {
        // SAFETY: the index is live and of this kind.
        self.inverted().map_or(1, |index| unsafe {
            sys::faiss_IndexIVF_nprobe(index.as_ptr())
        })
    }

    pub fn set_probes(&mut self, probes: usize) {
        if let Some(index) = self.inverted() {
            // SAFETY: the index is live and of this kind.
            unsafe { sys::faiss_IndexIVF_set_nprobe(index.as_ptr(), probes) }
        }
    }

    /// The `k` nearest allowed rows. A flat index ignores `probes`.
    pub fn search(
        &self,
        query: &[f32],
        k: usize,
        probes: usize,
        allowed: Option<&RowSet>,
    ) -> Result<Vec<u32>> {
        if self.count(query) != 1 {
            return Err(Error::Vector(
                "the query's length differs from the index's".to_owned(),
            ));
        }
        // Requests are already parallel, and waking a team of threads costs more than one search.
        omp_set_num_threads(1);
        let (mut scores, mut rows) = (vec![0.0; k], vec![-1; k]);
        let mut with = Parameters {
            selector: null_mut(),
            search: null_mut(),
        };
        // SAFETY: the bitmap outlives the selector, which outlives the search; FAISS writes `k`
        // scores and rows.
        unsafe {
            if let Some(bitmap) = allowed.map(RowSet::as_bytes) {
                check(sys::faiss_IDSelectorBitmap_new(
                    &mut with.selector,
                    bitmap.len(),
                    bitmap.as_ptr(),
                ))?;
            }
            check(sys::faiss_SearchParametersIVF_new_with(
                &mut with.search,
                with.selector.cast(),
                probes,
                0,
            ))?;
            let (query, scores, rows) = (query.as_ptr(), scores.as_mut_ptr(), rows.as_mut_ptr());
            check(sys::faiss_Index_search_with_params(
                self.0,
                1,
                query,
                k as i64,
                with.search.cast(),
                scores,
                rows,
            ))?;
        }
        Ok(rows
            .into_iter()
            .filter_map(|row| row.try_into().ok())
            .collect())
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        // SAFETY: the pointer is owned and not used again.
        unsafe { sys::faiss_Index_free(self.0) }
    }
}

struct Parameters {
    selector: *mut sys::FaissIDSelectorBitmap,
    search: *mut sys::FaissSearchParametersIVF,
}

impl Drop for Parameters {
    fn drop(&mut self) {
        // SAFETY: each pointer is owned or null, and both functions are a plain `delete`.
        unsafe {
            sys::faiss_SearchParametersIVF_free(self.search);
            sys::faiss_IDSelectorBitmap_free(self.selector);
        }
    }
}
