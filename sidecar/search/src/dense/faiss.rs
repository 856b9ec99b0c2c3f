//! The calls into FAISS. Its safe wrapper can neither search through `&self` nor filter by id.
#![expect(unsafe_code, reason = "FAISS has only a C interface")]

use std::ffi::{CStr, CString, c_int};
use std::marker::PhantomData;
use std::path::Path;
use std::ptr::{NonNull, null_mut};

use faiss_sys as sys;

use crate::error::{Error, Result};
use crate::row_set::RowSet;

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

/// Turns the status of a call into FAISS into a result.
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

fn c_path(path: &Path) -> Result<CString> {
    c_string(path.as_os_str().as_encoded_bytes())
}

pub enum Metric {
    InnerProduct,
    L2,
}

pub struct Index(*mut sys::FaissIndex);

// SAFETY: the pointer is owned, and FAISS allows concurrent searches of a CPU index. All else takes
// `&mut self`.
unsafe impl Send for Index {}
unsafe impl Sync for Index {}

impl Index {
    /// An empty index of the kind that `factory` describes, in the syntax of `index_factory`.
    pub fn new(dimensions: usize, factory: &str, metric: Metric) -> Result<Self> {
        let factory = c_string(factory.as_bytes())?;
        let mut index = null_mut();
        let metric = match metric {
            Metric::InnerProduct => sys::FaissMetricType_METRIC_INNER_PRODUCT,
            Metric::L2 => sys::FaissMetricType_METRIC_L2,
        };
        // SAFETY: both pointers are valid for the call.
        check(unsafe {
            sys::faiss_index_factory(&mut index, dimensions as c_int, factory.as_ptr(), metric)
        })?;
        Ok(Self(index))
    }

    pub fn read(path: &Path) -> Result<Self> {
        let path = c_path(path)?;
        let mut index = null_mut();
        // SAFETY: both pointers are valid for the call.
        check(unsafe { sys::faiss_read_index_fname(path.as_ptr(), 0, &mut index) })?;
        Ok(Self(index))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let path = c_path(path)?;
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
    fn as_ivf(&self) -> Option<NonNull<sys::FaissIndexIVF>> {
        // SAFETY: the cast is checked, and gives null for another kind of index.
        NonNull::new(unsafe { sys::faiss_IndexIVF_cast(self.0) })
    }

    /// The number of inverted lists.
    pub fn lists(&self) -> usize {
        // SAFETY: the index is live and of this kind.
        self.as_ivf().map_or(1, |index| unsafe {
            sys::faiss_IndexIVF_nlist(index.as_ptr())
        })
    }

    /// How many lists a search should read. It is saved with the index.
    pub fn probes(&self) -> usize {
        // SAFETY: the index is live and of this kind.
        self.as_ivf().map_or(1, |index| unsafe {
            sys::faiss_IndexIVF_nprobe(index.as_ptr())
        })
    }

    pub fn set_probes(&mut self, probes: usize) {
        if let Some(index) = self.as_ivf() {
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
        let parameters = SearchParameters::new(probes, allowed)?;
        let mut scores = vec![0.0; k];
        let mut rows = vec![-1; k];
        // SAFETY: the query is one whole vector, the parameters outlive the call, and FAISS writes
        // `k` scores and rows.
        check(unsafe {
            sys::faiss_Index_search_with_params(
                self.0,
                1,
                query.as_ptr(),
                k as i64,
                parameters.search.cast(),
                scores.as_mut_ptr(),
                rows.as_mut_ptr(),
            )
        })?;
        // FAISS fills up with -1 when it finds fewer than `k`.
        let found = rows.into_iter().filter_map(|row| u32::try_from(row).ok());
        Ok(found.collect())
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        // SAFETY: the pointer is owned and not used again.
        unsafe { sys::faiss_Index_free(self.0) }
    }
}

/// The settings of one search. The selector points into the bitmap of the allowed rows.
struct SearchParameters<'a> {
    selector: *mut sys::FaissIDSelectorBitmap,
    search: *mut sys::FaissSearchParametersIVF,
    bitmap: PhantomData<&'a RowSet>,
}

impl<'a> SearchParameters<'a> {
    fn new(probes: usize, allowed: Option<&'a RowSet>) -> Result<Self> {
        let mut parameters = Self {
            selector: null_mut(),
            search: null_mut(),
            bitmap: PhantomData,
        };
        if let Some(bitmap) = allowed.map(RowSet::as_bytes) {
            // SAFETY: the bitmap is borrowed for as long as the selector lives.
            check(unsafe {
                sys::faiss_IDSelectorBitmap_new(
                    &mut parameters.selector,
                    bitmap.len(),
                    bitmap.as_ptr(),
                )
            })?;
        }
        let selector = parameters.selector.cast();
        // SAFETY: the selector is null, or is freed together with what points to it.
        check(unsafe {
            sys::faiss_SearchParametersIVF_new_with(&mut parameters.search, selector, probes, 0)
        })?;
        Ok(parameters)
    }
}

impl Drop for SearchParameters<'_> {
    fn drop(&mut self) {
        // SAFETY: each pointer is owned or null, and both functions are a plain `delete`.
        unsafe {
            sys::faiss_SearchParametersIVF_free(self.search);
            sys::faiss_IDSelectorBitmap_free(self.selector);
        }
    }
}
